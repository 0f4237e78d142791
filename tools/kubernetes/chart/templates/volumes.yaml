{{- range $share := .Values.shares }}
{{- range $share.claims }}
{{- $volume := printf "%s.%s.%s" $.Release.Name .namespace .name }}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: {{ $volume }}
spec:
  accessModes: [ReadWriteMany]
  # Kubernetes wants a size, which nothing enforces.
  capacity: {storage: 1Pi}
  persistentVolumeReclaimPolicy: Retain
  storageClassName: ""
  claimRef: {namespace: {{ .namespace | quote }}, name: {{ .name | quote }}}
  hostPath:
    path: {{ printf "%s/%s" $share.path (.folder | default "") | clean | quote }}
    type: Directory
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  namespace: {{ .namespace | quote }}
  name: {{ .name | quote }}
spec:
  accessModes: [ReadWriteMany]
  storageClassName: ""
  volumeName: {{ $volume }}
  resources:
    requests: {storage: 1Pi}
{{- end }}
{{- end }}

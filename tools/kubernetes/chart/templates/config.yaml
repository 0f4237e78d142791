apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  soakfs.conf: |
    # For each node.
    {{- include "soakfs.config" . | nindent 4 }}
  # Each agent makes one for its node.
  guard.yaml: |
    apiVersion: v1
    kind: Pod
    metadata:
      name: "{{ .Release.Name }}-guard-@NODE@"
      labels: {app.kubernetes.io/name: soakfs-guard, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "true"}
      ownerReferences:
        - {apiVersion: v1, kind: Pod, name: "@OWNER@", uid: "@OWNER_UID@", controller: true}
    spec:
      nodeName: "@NODE@"
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ .Values.drainTimeout }}
      {{- include "soakfs.pod" . | nindent 6 }}
      containers:
        - name: guard
          command: [soakfs-agent, guard]
          {{- include "soakfs.container" . | nindent 10 }}

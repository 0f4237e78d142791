apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: soakfs, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: soakfs, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- include "soakfs.pod" . | nindent 6 }}
      containers:
        - name: agent
          command: [soakfs-agent, cover]
          {{- include "soakfs.container" . | nindent 10 }}
          env:
            - {name: RELEASE, value: {{ .Release.Name | quote }}}
            - {name: INTERVAL, value: {{ .Values.interval | quote }}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
          readinessProbe:
            exec: {command: [cat, /run/ready]}
            periodSeconds: {{ .Values.interval }}
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/soakfs, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name }}}

{{- define "soakfs.config" -}}
{{ .Values.config }}
{{- range required "set shares to a list like [{path: /mnt/vast}]" (.Values.shares | default nil) }}
[share "{{ .path }}"]
{{ .settings }}
{{- end }}
{{- end }}

{{/* What the agent's pod and its guard have in common. */}}
{{- define "soakfs.pod" -}}
hostPID: true
hostNetwork: true
priorityClassName: {{ .Values.priorityClassName | quote }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{- define "soakfs.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {privileged: true}
resources:
  requests: {cpu: 1m, memory: 8Mi}
{{- end }}

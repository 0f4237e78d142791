# The agent makes its node's guard, and reads whether the node is cordoned.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
{{- range $kind, $rule := dict "Role" "[pods], verbs: [get, create]" "ClusterRole" "[nodes], verbs: [get]" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $.Release.Namespace }}-{{ $.Release.Name }}
rules:
  - {apiGroups: [""], resources: {{ $rule }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $.Release.Namespace }}-{{ $.Release.Name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.Release.Namespace }}-{{ $.Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}

{{- /* Renders a Secret of random values, keeping any that an earlier release made. Takes a list: the root context, a name, and the keys. */}}
{{- define "prosecute.madeSecret" -}}
{{- $ := index . 0 }}
{{- $made := (lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s" (include "prosecute.name" $) (index . 1))).data | default dict }}
apiVersion: v1
kind: Secret
metadata: {{- include "prosecute.metadata" (list $ (index . 1)) | nindent 2 }}
data:
  {{- range index . 2 }}
  {{ . }}: {{ get $made . | default (printf "p%s" (randAlphaNum 40) | b64enc) | quote }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "prosecute.metadata" (list . "account") | nindent 2 }}
automountServiceAccountToken: false
{{- if not .Values.tokenSecret }}
---
{{ include "prosecute.madeSecret" (list . "token" (list "PROSECUTE_TOKEN")) }}
{{- end }}
{{- if not (or .Values.nats.existingSecret .Values.nats.url) }}
{{- $users := list "route" "coordinator" "worker" }}
{{- range $pool, $_ := .Values.pools }}{{ $users = append $users (printf "verifier-%s" $pool) }}{{ end }}
---
{{ include "prosecute.madeSecret" (list . "nats" $users) }}
{{- end }}

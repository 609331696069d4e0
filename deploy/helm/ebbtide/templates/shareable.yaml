{{- range include "ebbtide.shareable" . | fromJsonArray }}
{{- if not (include "ebbtide.sharedWith" (list $ .)) }}
---
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Renders the name of the roster's file beside the configuration, or nothing if the chart is not to provide one. */}}
{{- define "gpuledger.rosterFile" -}}
{{- $key := `(?ms)^[\x{feff}\s\[]*roster\b(?:\s*=\s*|.*?\bfile\s*=\s*)["']([^"']+)["']` }}
{{- $uncommented := regexReplaceAll `(?m)^\s*#.*$` .Values.config "" }}
{{- $path := regexReplaceAll $key (regexFind $key $uncommented) "${1}" }}
{{- $name := $path | trimPrefix "./" | trimPrefix "/etc/gpuledger/" }}
{{- if not .Values.roster }}
{{- if and $name (not (hasPrefix "/" $name)) }}
{{- fail (printf "the configuration names the roster %q; pass it with --set-file roster=%s" $path $path) }}
{{- end }}
{{- else if not $name }}
{{- fail "the value roster needs a line such as roster = \"teams.csv\" in the configuration; to remove it, pass --set roster=" }}
{{- else if not (regexMatch `^[-._a-zA-Z0-9]+$` $name) }}
{{- fail (printf "the roster %q must be beside the configuration, with only letters, digits and -._ in its name" $path) }}
{{- else }}
{{- $name }}
{{- end }}
{{- end }}

{{/*
Renders the digest of the value roster as Helm stores it. A release keeps its values as JSON, which damages every byte that
is not UTF-8, such as those of a workbook.
*/}}
{{- define "gpuledger.storedRosterDigest" -}}
{{ list .Values.roster | toJson | fromJsonArray | first | sha256sum }}
{{- end }}

{{/* Renders the roster in base64. An upgrade that reuses the stored value takes the whole file from the cluster. */}}
{{- define "gpuledger.roster" -}}
{{- $installed := lookup "v1" "ConfigMap" .Release.Namespace "gpuledger" }}
{{- if eq (dig "metadata" "annotations" "checksum/stored-roster" "" $installed) (sha256sum .Values.roster) }}
{{- values $installed.binaryData | first }}
{{- else }}
{{- b64enc .Values.roster }}
{{- end }}
{{- end }}

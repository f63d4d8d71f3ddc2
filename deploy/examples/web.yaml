# For either program's --web-config-file, in Prometheus's web config format. Paths start at this file's folder, and a
# renewed certificate is picked up.
tls_server_config:
  cert_file: tls.crt
  key_file: tls.key
  # Only for clients that have a certificate from this authority:
  # client_auth_type: RequireAndVerifyClientCert
  # client_ca_file: ca.crt

# The exporter has no tokens, so it takes this or client certificates. `htpasswd -nB prometheus` makes a hash.
# basic_auth_users:
#   prometheus: HASH

# Pass this file to either program with --web-config-file. It is in Prometheus's web config format. Paths are relative
# to this file's folder, and a renewed certificate is picked up.
tls_server_config:
  cert_file: tls.crt
  key_file: tls.key
  # These two keys admit only clients that have a certificate from this authority:
  # client_auth_type: RequireAndVerifyClientCert
  # client_ca_file: ca.crt

# The exporter has no tokens, so protect it with passwords or client certificates.
# `htpasswd -nB prometheus` makes a hash.
# basic_auth_users:
#   prometheus: HASH

# A key server that a second organisation runs, for a gateway that is not its own.
#
#   helm install notary deploy/helm/cipherpool -f keyserver-only.yaml --set-file defaults.peers.auth=auth.json
#
# The notes say how to get this server's export. The gateway's operator turns its own key server off, and adds:
#
#   --set servers.keyserver.enabled=false --set-file servers.auth.peers.keyserver=keyserver.json
gateway:
  url: grpcs://pool.example.org:8472
servers:
  auth: {enabled: false}
  evaluator: {enabled: false}
  aggregator-1: {enabled: false}
  aggregator-2: {enabled: false}
  keyserver:
    operator: notary
    allow: {} # Like {north: cp1-..., evaluator: cp1-...}. Until someone is listed, every study is refused.

# An owner that runs only its agent. The gateway's address and root are in the backup.
# Add the policy with: --set-file agents.north.policy=policy.yaml
defaults: {enabled: false}
agents:
  north: {secret: north-agent}

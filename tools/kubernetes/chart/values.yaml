image:
  # Where you have pushed what tools/kubernetes/build-image makes.
  repository: soakfs
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Each node must have these mounted. A share may have `settings` of its own, as lines of the config, and `claims`.
shares: []
#  - path: /mnt/vast
#    claims:
#      - {namespace: research, name: vast, folder: research}

# The rest of soakfs.conf.
config: ""

# How long a drain waits for the queue to be published, in seconds.
drainTimeout: 900
# How often the agent looks for a share that is not covered, and for the end of a drain, in seconds.
interval: 10

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: system-node-critical

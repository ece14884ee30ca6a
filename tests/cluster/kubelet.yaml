apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration

# The API server has no certificate to show the kubelet, and only the tests can reach this network.
authentication:
  anonymous: { enabled: true }
  webhook: { enabled: false }
authorization: { mode: AlwaysAllow }

# The machine is not the kubelet's to manage. Each container still gets its own limits.
cgroupsPerQOS: false
enforceNodeAllocatable: []
featureGates: { InPlacePodVerticalScaling: false } # Without `cgroupsPerQOS`, it can crash the kubelet.
failSwapOn: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /run/volume-plugins

# A full disk must not evict the tests' pods, or remove images that cannot be pulled again.
evictionHard: { memory.available: 1Mi }
imageGCHighThresholdPercent: 100

apiVersion: v2
name: soakfs
description: Makes package installs fast on a network share that each node has mounted
type: application
version: 0.1.0
appVersion: 0.1.0

apiVersion: v2
name: prosecute
description: A code-review gate that reproduces every finding, or kills it
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"

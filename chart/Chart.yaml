apiVersion: v2
name: hotplate
description: Runs functions from warm pools of pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"

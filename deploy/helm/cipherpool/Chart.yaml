apiVersion: v2
name: cipherpool
description: One SQL question over several organisations' tables, with nobody seeing anyone's rows
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"

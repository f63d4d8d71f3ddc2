apiVersion: v2
name: gpuledger
description: Per-tenant GPU metering and chargeback for NVIDIA fleets
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy and appArmorProfile need this version.
kubeVersion: ">=1.30.0-0"

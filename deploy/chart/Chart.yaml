apiVersion: v2
name: reseat
description: A Kubernetes descheduler that predicts and explains its evictions
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [descheduler, eviction, scheduling]

apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: general
spec:
  role: ${vars.nodeRole}
  amiSelectorTerms:
    - alias: al2023@latest # pin an AMI version to control when nodes are replaced
  subnetSelectorTerms:
    - tags:
        karpenter.sh/discovery: ${vars.clusterName}
  securityGroupSelectorTerms:
    - tags:
        karpenter.sh/discovery: ${vars.clusterName}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: general
spec:
  limits:
    cpu: ${vars.cpuLimit}
  disruption:
    consolidationPolicy: WhenEmptyOrUnderutilized
    consolidateAfter: 5m
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: general}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: "${vars.capacityTypes}"}

# Checks two nodes of 8 GPUs, with one pod each:
#
#   kubectl create -f deploy/kubernetes.yaml
#   kubectl logs -f -l job-name=allsum,batch.kubernetes.io/job-completion-index=0 --tail=-1
#
# For your own program, change the image and use: run --nnodes=2 --nproc-per-node=gpu PROGRAM ARGS...
# allsum takes the node rank from JOB_COMPLETION_INDEX, and finds pod 0 through the Service.
apiVersion: v1
kind: Service
metadata:
  name: allsum
spec:
  clusterIP: None # gives every pod a DNS name
  publishNotReadyAddresses: true
  selector:
    job-name: allsum
  ports:
    - name: master
      port: 29500
---
apiVersion: batch/v1
kind: Job
metadata:
  name: allsum
spec:
  completionMode: Indexed
  completions: &nodes 2 # the number of nodes, also in --nnodes
  parallelism: *nodes
  backoffLimit: 0 # a lone new pod could not rejoin; --max-restarts restarts all ranks
  template:
    spec:
      subdomain: allsum # the Service
      restartPolicy: Never
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40 # longer than --shutdown-timeout
      tolerations:
        - key: nvidia.com/gpu # GPU nodes often have this taint
          operator: Exists
      affinity:
        podAntiAffinity: # one pod on each node
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  job-name: allsum
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: allsum
          image: localhost/allsum:dev # from deploy/Containerfile, on a BASE that has NCCL; name it in your registry
          args: [check, --nnodes=2]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          resources:
            requests:
              cpu: "2"
              memory: 2Gi
            limits:
              nvidia.com/gpu: 8 # all of a node's; for none, remove this and add --backend=cpu to args
          volumeMounts:
            - name: shm # for NCCL, which needs more than the default 64 MiB
              mountPath: /dev/shm
      volumes:
        - name: shm
          emptyDir:
            medium: Memory

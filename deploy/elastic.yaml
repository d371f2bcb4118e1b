# Runs a program on two nodes of 8 GPUs, with a third as a spare:
#
#   kubectl create -f deploy/elastic.yaml
#
# The program must save checkpoints on a shared volume, which you add, and resume from them.
# The nodes meet in pod 0. If that is lost, or the job fails, all pods exit, and Kubernetes starts new ones up to backoffLimit.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None # gives every pod a DNS name
  publishNotReadyAddresses: true
  selector:
    job-name: train
  ports:
    - name: master
      port: 29500
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: &nodes 3 # --nnodes and --spares together
  parallelism: *nodes
  backoffLimit: 20 # a new pod in place of a lost one joins as the next spare
  successPolicy:
    rules:
      - succeededIndexes: "0" # it has the job's verdict
  template:
    spec:
      subdomain: train # the Service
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
                  job-name: train
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: train
          image: localhost/train:dev # from deploy/Containerfile, on a BASE that has your program; name it in your registry
          args: [run, --nnodes=2, --spares=1, --max-restarts=10, --preflight, --hang-seconds=600, --nproc-per-node=gpu, train.py]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          resources:
            requests:
              cpu: "32"
              memory: 256Gi
            limits:
              nvidia.com/gpu: 8 # all of a node's
          volumeMounts:
            - name: shm # for NCCL, which needs more than the default 64 MiB
              mountPath: /dev/shm
      volumes:
        - name: shm
          emptyDir:
            medium: Memory

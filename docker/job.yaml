# A job that survives losing its machine: each new pod resumes from the checkpoint in the bucket.
# Needs Kubernetes 1.31. For a CPU, use the cpu image, and drop --backend and nvidia.com/gpu.
apiVersion: batch/v1
kind: Job
metadata:
  name: gpukmeans
spec:
  backoffLimit: 10
  podFailurePolicy:
    rules:
      - action: Ignore # preemption does not use up the retries
        onPodConditions:
          - type: DisruptionTarget
      - action: FailJob # bad input, a wrong option or no GPU: trying again cannot help
        onExitCodes:
          containerName: gpukmeans
          operator: In
          values: [1, 2]
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: gpukmeans
          image: gpukmeans:0.1.0-cuda
          args:
            - cluster
            - s3://my-bucket/embeddings/
            - --clusters=1024
            - --output=s3://my-bucket/clusters/
            - --backend=cuda
            - --progress=json
          envFrom:
            - secretRef:
                name: s3-credentials # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
          resources:
            requests:
              cpu: "4"
            limits:
              memory: 32Gi
              nvidia.com/gpu: 1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]

# One npulinkd on each node. docs/containers.md explains the choices, and makes the ConfigMap
# and the Secret.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: npulinkd
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: npulinkd
  # A restart fails the transfers that are in flight on a node, so the operator chooses when.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels:
        app.kubernetes.io/name: npulinkd
    spec:
      # The daemon finds itself in the description by the node's address, and RoCE needs the NICs.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      nodeSelector:
        npulink: enabled
      securityContext:
        runAsUser: 0
        # The sockets' group.
        runAsGroup: 2509
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: npulinkd
          image: npulink
          imagePullPolicy: IfNotPresent
          command:
            - npulinkd
            - --config=/etc/npulink/numa_config.json
            - --cluster-key=/etc/npulink-key/cluster.key
            # A drain then outlasts the pod, until the node reboots.
            - --state-dir=/run/npulink
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [IPC_LOCK]
          resources:
            requests:
              cpu: "1"
              memory: 256Mi
            # For RoCE, ask for the NICs under the name that your RDMA device plugin gives them:
            # limits:
            #   rdma/hca: 1
          readinessProbe:
            exec:
              command: [npulink, status]
            periodSeconds: 10
            timeoutSeconds: 10
          livenessProbe:
            exec:
              command: [npulink, status]
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 6
          volumeMounts:
            - name: socket
              mountPath: /run/npulink
            - name: config
              mountPath: /etc/npulink
              readOnly: true
            - name: key
              mountPath: /etc/npulink-key
              readOnly: true
      volumes:
        - name: socket
          hostPath:
            path: /run/npulink
            type: DirectoryOrCreate
        - name: config
          configMap:
            name: npulink
        - name: key
          secret:
            secretName: npulink-key
            # The daemon refuses a key that other users can read.
            defaultMode: 0400

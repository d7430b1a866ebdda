# A client of npulink. It shares nothing with its node but the socket's folder.
apiVersion: v1
kind: Pod
metadata:
  name: npulink-example
spec:
  restartPolicy: OnFailure
  automountServiceAccountToken: false
  nodeSelector:
    npulink: enabled
  securityContext:
    runAsNonRoot: true
    # Pods that link to each other need the same user, or users of one tenant.
    runAsUser: 1000
    runAsGroup: 1000
    # The sockets' group.
    supplementalGroups: [2509]
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: example
      image: npulink
      imagePullPolicy: IfNotPresent
      env:
        - name: NODE_IP
          valueFrom:
            fieldRef:
              fieldPath: status.hostIP
      command:
        - python3
        - -c
        - |
          import os
          import npulink

          ip = os.environ["NODE_IP"]
          name = f"[{ip}]:7000" if ":" in ip else f"{ip}:7000"
          with npulink.Endpoint(name) as prefill, npulink.Endpoint() as decode:
              computed, received = prefill.allocate((1, 4096)), decode.allocate((1, 4096))
              memoryview(computed).cast("B")[:] = os.urandom(4096)
              source, cache = prefill.register(computed), decode.register(received)
              decode.pull(decode.link(name), source.id, [0], cache, [0]).wait()
              assert bytes(received) == bytes(computed)
              print("pulled and verified a block from", name)
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: socket
          mountPath: /run/npulink
          readOnly: true
  volumes:
    - name: socket
      hostPath:
        path: /run/npulink
        type: Directory

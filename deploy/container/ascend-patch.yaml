# What the DaemonSet needs besides for Ascend cards, in an image that has CANN. It has met no cluster.
#   kubectl patch daemonset npulinkd --patch-file ascend-patch.yaml
spec:
  template:
    spec:
      containers:
        - name: npulinkd
          args: [--driver=ascend]
          # A card serves one mount namespace at a time, besides the host's and privileged ones. So
          # the daemon does not ask the device plugin for cards, and leaves them all to the engines.
          securityContext:
            privileged: true
            allowPrivilegeEscalation: true
            capabilities: null
          env:
            # The runtime writes its logs there.
            - name: HOME
              value: /var/lib/npulink
          volumeMounts:
            - name: home
              mountPath: /var/lib/npulink
            - name: driver
              mountPath: /usr/local/Ascend/driver
              readOnly: true
            - name: hccn
              mountPath: /etc/hccn.conf
              readOnly: true
      volumes:
        - name: home
          emptyDir: {}
        - name: driver
          hostPath:
            path: /usr/local/Ascend/driver
            type: Directory
        - name: hccn
          hostPath:
            path: /etc/hccn.conf
            type: File

# Its name resolves to the prefill pods, which are the only peers that decode workers contact.
apiVersion: v1
kind: Service
metadata:
  name: prefill
spec:
  clusterIP: None
  # A pod that is draining still holds pages.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tokenmill
  ports:
    - {name: http, port: 8000}

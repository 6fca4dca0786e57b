"""The private Kubernetes cluster that check_deploy.py applies the manifests to."""

# In this mode the router ignores the base's --selector.
- {op: add, path: &args /spec/template/spec/containers/0/args/-, value: --vllm-pd-disaggregation}
- {op: add, path: *args, value: --prefill-selector}
- {op: add, path: *args, value: app.kubernetes.io/name=tokenmill}
- {op: add, path: *args, value: app.kubernetes.io/component=prefill}
- {op: add, path: *args, value: --decode-selector}
- {op: add, path: *args, value: app.kubernetes.io/name=tokenmill}
- {op: add, path: *args, value: app.kubernetes.io/component=worker}

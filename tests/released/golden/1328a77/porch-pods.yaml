porch, Pod released-v12-HASH-0: [annotation fn.kpt.dev/reference, annotation fn.kpt.dev/template-version, annotation used-until.hotplate.dev/SERVER, belongs to Secret hotplate-key, label fn.kpt.dev/image
    = released-v12-DIGEST, label hotplate.dev/function = IMAGE, label hotplate.dev/holds = HASH, label hotplate.dev/installation = hotplate, label hotplate.dev/pod = released-v12-HASH-0, label hotplate.dev/revision
    = HASH]
porch, Service released-v12-HASH-0-UID: [belongs to Pod released-v12-HASH-0, label hotplate.dev/installation = hotplate, selects hotplate.dev/installation = hotplate, selects hotplate.dev/pod = released-v12-HASH-0]

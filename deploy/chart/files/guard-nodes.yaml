# Of a node, reseat may change only its own soft taint and the annotation that records it.
variables:
- {name: metadata, expression: dyn(object.metadata)}
- {name: oldMetadata, expression: dyn(oldObject.metadata)}
- {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
- {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
- {name: spec, expression: dyn(object.spec)}
- {name: oldSpec, expression: dyn(oldObject.spec)}
validations:
- message: reseat may change nothing of a node's spec but its own taint
  expression: >-
    [variables.spec, variables.oldSpec].all(side, side.all(key, key in ['taints'] || (key in variables.spec && key in variables.oldSpec && variables.spec[key] == variables.oldSpec[key])))
- message: reseat may change nothing of a node's metadata but its own annotation
  expression: >-
    [variables.metadata, variables.oldMetadata].all(side, side.all(key, key in ['annotations', 'managedFields'] || (key in variables.metadata && key in variables.oldMetadata && variables.metadata[key] == variables.oldMetadata[key])))
- message: reseat may change no annotation of a node but reseat.io/avoided
  expression: >-
    [variables.annotations, variables.oldAnnotations].all(side, side.all(key, key in ['reseat.io/avoided'] || (key in variables.annotations && key in variables.oldAnnotations && variables.annotations[key] == variables.oldAnnotations[key])))
- message: reseat may change no taint but reseat.io/avoid with the effect PreferNoSchedule
  expression: >-
    object.spec.?taints.orValue([]).filter(taint, taint.key != 'reseat.io/avoid' || taint.effect != 'PreferNoSchedule') ==
    oldObject.spec.?taints.orValue([]).filter(taint, taint.key != 'reseat.io/avoid' || taint.effect != 'PreferNoSchedule')

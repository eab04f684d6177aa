# Two urinary diseases, for the Acute Inflammations data of Czerniak and Zarzycki (2003).
# The rules are a reading of their prose, partly fitted to that file. They are not medical advice.
facts:
  - {id: fever, name: high fever, when: temperature >= 38}
  - nausea
  - {id: lumbar_pain, name: lumbar pain}
  - {id: urine_pushing, name: constant need to urinate}
  - {id: nephritis, name: inflammation of the kidney}
  - {id: bladder_inflammation, name: inflammation of the bladder}
rules:
  - {id: kidney, premises: [fever, lumbar_pain], conclusion: nephritis}
  - {id: bladder_alone, premises: [urine_pushing, not lumbar_pain], conclusion: bladder_inflammation}
  - {id: bladder_with_nausea, premises: [urine_pushing, nausea], conclusion: bladder_inflammation}

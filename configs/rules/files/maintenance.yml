# The failure modes of a milling machine, as Matzka (2020) documents them for the AI4I 2020 data.
facts:
  - {id: poor_cooling, when: "`Process temperature [K]` - `Air temperature [K]` < 8.6"}
  - {id: slow, when: "`Rotational speed [rpm]` < 1380"}
  - id: power_in_range
    when: "3500 <= `Torque [Nm]` * `Rotational speed [rpm]` * 2 * 3.141592653589793 / 60 <= 9000"
  - id: overstrained
    when: >-
      Type == "L" and `Tool wear [min]` * `Torque [Nm]` > 11000
      or Type == "M" and `Tool wear [min]` * `Torque [Nm]` > 12000
      or Type == "H" and `Tool wear [min]` * `Torque [Nm]` > 13000
  - {id: worn, when: "200 <= `Tool wear [min]` <= 240"}
  - {id: HDF, name: heat dissipation failure}
  - {id: PWF, name: power failure}
  - {id: OSF, name: overstrain failure}
  - {id: TWF, name: tool wear failure}
  - Machine failure
rules:
  - {id: heat, premises: [poor_cooling, slow], conclusion: HDF, hard: true}
  - {id: power, premises: [not power_in_range], conclusion: PWF, hard: true}
  - {id: strain, premises: [overstrained], conclusion: OSF, hard: true}
  # A worn tool fails at a random moment, so this weight is a guess for training to correct.
  - {id: wear, premises: [worn], conclusion: TWF, weight: 0.2}
  - {id: any_mode, premises: [HDF, PWF, OSF, TWF], at_least: 1, conclusion: Machine failure, hard: true}

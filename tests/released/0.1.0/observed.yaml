version: 1
facts:
  - {id: hot, name: too hot, when: heat > 60}
  - {id: shaky, when: "abs(shake) >= 0.5 and kind != 'spare'"}
  - {id: worn, source: column}
  - {id: serviced, initial: 0}
  - {id: stressed}
  - &broken broken
  - fine
rules:
  - {id: 007, premises: [hot, shaky, worn], at_least: 2, conclusion: stressed, weight: 9e-1}
  - {id: no, premises: [stressed, not serviced], strengths: [1, 0.5], conclusion: *broken, weight: 0.8}
  - {id: calm, premises: [not hot], conclusion: fine, weight: 0.7}
exclusive:
  - {id: state, facts: [broken, fine]}

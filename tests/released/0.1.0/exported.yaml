version: 1
facts:
- {id: hot, name: too hot, when: heat > 60}
- {id: shaky, when: abs(shake) >= 0.5 and kind != 'spare'}
- {id: worn, source: perception}
- {id: serviced, initial: 0.0}
- {id: stressed}
- {id: broken}
- {id: fine}
rules:
- id: '007'
  premises: [hot, shaky, worn]
  conclusion: stressed
  weight: 0.910741
  strengths: [0.984542, 0.984241, 0.977945]
  at_least: 2
- id: 'no'
  premises: [stressed, not serviced]
  conclusion: broken
  weight: 0.818554
  strengths: [0.984578, 0.434732]
- id: calm
  premises: [not hot]
  conclusion: fine
  weight: 0.751604
exclusive:
- id: state
  facts: [broken, fine]

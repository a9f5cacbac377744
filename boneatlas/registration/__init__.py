"""Registration of an atlas to a target image, and of a subject's MR to their CT.

Four protocols connect the parts: `method.RegistrationMethod`, `search.driver.TranslationScorer`,
`metrics.base.FeatureMetric` and `transforms.base.Transform`. A pose is a 4 x 4 matrix that maps the atlas's
world points to the target's.
"""

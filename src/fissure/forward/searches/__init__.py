"""Methods that run several searches: powers, added variables, selection and clusters."""

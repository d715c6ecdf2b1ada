"""Works out the pairs that a `PairPlan` holds. Everything here takes and returns tensors."""

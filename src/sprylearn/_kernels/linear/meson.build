vector_kernels += ['linear/decision_scores', 'linear/linear_loss']

vector_kernels += ['itemsets/eclat']
scalar_kernels += ['itemsets/item_encoding', 'itemsets/rule_generation']

func.func @indices(%i: index, %n: index) {
  affine.delinearize_index %i into (4, %n, 3) : index, index, index
  affine.delinearize_index %i into (%n) {tag} : index, index
  affine.linearize_index [%i, %i] by (%n, 3) : index
  affine.linearize_index disjoint [%i, %i, %n] by (2, %n) : index
  return
}

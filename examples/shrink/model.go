package main

// A model is a line, with the number of steps that it has been trained for. It is an
// array, so that one call can broadcast it.
type model [3]float64

// The elements of a model.
const (
	slope = iota
	offset
	step
)

// gradient returns that of the squared error on some of the samples, which lie on y = 3x + 2.
func (m *model) gradient(from, to int) []float64 {
	grads := make([]float64, 2)
	for i := from; i < to; i++ {
		x := 2*float64(i)/samples - 1
		residual := m[slope]*x + m[offset] - (3*x + 2)
		grads[slope] += residual * x
		grads[offset] += residual
	}
	return grads
}

// descend takes a step along a gradient that is summed over all samples.
func (m *model) descend(grads []float64) {
	const rate = 0.2
	m[slope] -= rate * grads[slope] / samples
	m[offset] -= rate * grads[offset] / samples
	m[step]++
}

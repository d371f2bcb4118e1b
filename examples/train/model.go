package main

import (
	"math"
	"math/rand/v2"
)

// The model is a perceptron with one hidden layer, which learns to tell two
// interlocked spirals apart. Nothing in this file knows of ranks.
const (
	hidden = 32
	// A hidden unit has four weights: for x, for y, its bias, and its part in the
	// output. The output's bias comes last.
	parameters = 4*hidden + 1
)

type sample struct{ x, y, label float64 }

// spirals returns the same n samples in every process.
func spirals(n int) []sample {
	random := rand.New(rand.NewPCG(1, 2))
	samples := make([]sample, n)
	for i := range samples {
		label := float64(random.IntN(2))
		radius := 0.3 + 1.7*random.Float64()
		sin, cos := math.Sincos(math.Pi*(radius+label) + 0.15*random.NormFloat64())
		samples[i] = sample{radius * cos, radius * sin, label}
	}
	return samples
}

type model struct{ weights, velocity []float32 }

func newModel(seed uint64) *model {
	random := rand.New(rand.NewPCG(seed, 0))
	m := &model{make([]float32, parameters), make([]float32, parameters)}
	for i := range m.weights {
		m.weights[i] = float32(random.NormFloat64())
	}
	return m
}

// backward sets grads to the gradient of the samples' summed cross-entropy. It
// returns that sum, and how many samples the model gets right.
func (m *model) backward(grads []float32, samples []sample) (loss, right float64) {
	clear(grads)
	for _, s := range samples {
		var active [hidden]float64
		logit := float64(m.weights[parameters-1])
		for i := range active {
			w := m.weights[4*i:]
			active[i] = math.Tanh(float64(w[0])*s.x + float64(w[1])*s.y + float64(w[2]))
			logit += float64(w[3]) * active[i]
		}
		loss += math.Log1p(math.Exp(logit)) - s.label*logit
		if (logit > 0) == (s.label == 1) {
			right++
		}
		residual := 1/(1+math.Exp(-logit)) - s.label
		grads[parameters-1] += float32(residual)
		for i, a := range active {
			g := grads[4*i:]
			back := residual * float64(m.weights[4*i+3]) * (1 - a*a)
			g[0] += float32(back * s.x)
			g[1] += float32(back * s.y)
			g[2] += float32(back)
			g[3] += float32(residual * a)
		}
	}
	return loss, right
}

// descend takes a step with momentum, along a gradient that is summed over n samples.
func (m *model) descend(grads []float32, n int) {
	const rate, momentum = 0.1, 0.9
	for i, g := range grads {
		m.velocity[i] = momentum*m.velocity[i] + g/float32(n)
		m.weights[i] -= rate * m.velocity[i]
	}
}

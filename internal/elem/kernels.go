package elem

// The tag leaves out the assembly, so that the generator can import this package whatever state that is in.
//go:generate go run -C ../../tools -tags purego ./elemgen ..

// A kernelSet is the kernels for one family of instructions.
//
// Each architecture has a file that says which sets the processor supports, and
// calls the assembly through two methods. Reduction.kernel reduces a prefix of the
// elements [from, to) and returns where it stopped, which is at from if the set has no
// kernel for the reduction. kernelSet.stream copies a prefix with non-temporal
// stores and returns its size. Plain Go does the rest.
type kernelSet uint8

const (
	setGo kernelSet = iota
	setAVX2
	setAVX512
	setNEON
)

var (
	sets = supported() // slowest first
	best = sets[len(sets)-1]
)

func (s kernelSet) String() string {
	return [...]string{setGo: "go", setAVX2: "avx2", setAVX512: "avx512", setNEON: "neon"}[s]
}

// Kernels names the set of kernels in use: "avx512", "avx2", "neon" or "go".
func Kernels() string { return best.String() }

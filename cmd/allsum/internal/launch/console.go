package launch

import "io"

// A Stream is a set of a rank's output streams, numbered as torchrun's
// --redirects numbers them.
type Stream int

// The output streams.
const (
	Stdout Stream = 1 << iota
	Stderr
)

// Output is something that a rank wrote.
type Output struct {
	Rank   int
	Stream Stream
	// Text is one or more whole lines, each ending in \n or \r. Only a line of
	// more than 16 MiB, and the output of a job of one rank, arrive in pieces.
	Text []byte
}

// A Console writes ranks' output so that no two ranks share a line.
type Console struct {
	Stdout, Stderr io.Writer

	open [2]int // for each stream, 1 + the rank whose line is unfinished
}

// Write shows o. It suits Hooks.Output.
func (c *Console) Write(o Output) {
	if len(o.Text) == 0 {
		return
	}
	w, open := c.Stdout, &c.open[0]
	if o.Stream == Stderr {
		w, open = c.Stderr, &c.open[1]
	}
	// A console that fails is no reason to end a job; a closed pipe ends the
	// launcher by SIGPIPE.
	if *open != 0 && *open != o.Rank+1 {
		_, _ = io.WriteString(w, "\n")
	}
	_, _ = w.Write(o.Text)
	*open = 0
	if !endsLine(o.Text) {
		*open = o.Rank + 1
	}
}

// Message writes the launcher's own text to Stderr, starting on a fresh line.
func (c *Console) Message(text string) {
	c.Write(Output{Rank: -2, Stream: Stderr, Text: []byte(text)})
}

func endsLine(text []byte) bool {
	last := text[len(text)-1]
	return last == '\n' || last == '\r'
}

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
	Text []byte `json:"-"` // between processes it travels as raw data
}

// A Console writes ranks' output so that no two ranks share a line.
type Console struct {
	Stdout, Stderr io.Writer

	stdout, stderr lastLine
}

// A lastLine describes the last line that was written to a stream.
type lastLine struct {
	rank       int // who wrote it
	unfinished bool
}

// Write shows o. It suits Hooks.Output.
func (c *Console) Write(o Output) {
	if len(o.Text) == 0 {
		return
	}
	w, last := c.Stdout, &c.stdout
	if o.Stream == Stderr {
		w, last = c.Stderr, &c.stderr
	}
	// A console that fails is no reason to end a job; a closed pipe ends the
	// launcher by SIGPIPE.
	if last.unfinished && last.rank != o.Rank {
		_, _ = io.WriteString(w, "\n")
	}
	_, _ = w.Write(o.Text)
	*last = lastLine{rank: o.Rank, unfinished: !endsLine(o.Text)}
}

// Message writes the launcher's own text to Stderr, starting on a fresh line.
func (c *Console) Message(text string) {
	const noRank = -1
	c.Write(Output{Rank: noRank, Stream: Stderr, Text: []byte(text)})
}

func endsLine(text []byte) bool {
	last := text[len(text)-1]
	return last == '\n' || last == '\r'
}

// Package saved is what allsum report does: it opens the JSON of a check or a
// bench, or compares two.
package saved

import (
	"errors"
	"fmt"
	"io"

	"github.com/allsum-go/allsum/cmd/allsum/internal/bench"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/redact"
)

// A Document is a report of any kind, or a comparison.
type Document interface {
	WriteText(io.Writer) error
	WriteJSON(io.Writer) error
	Forms() report.Forms
}

// Open reads a report, and redacts it unless names is nil. An error quotes the path.
func Open(path string, names *redact.Redactor) (Document, error) {
	d, err := open(path, names)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", path, err)
	}
	return d, nil
}

func open(path string, names *redact.Redactor) (Document, error) {
	file, err := report.Open(path)
	if err != nil {
		return nil, err
	}
	if file.Bench {
		r, err := bench.Load(file)
		if err == nil && names != nil {
			r = r.Redact(names)
		}
		return r, err
	}
	r, err := file.Check()
	if err == nil && names != nil {
		r = r.Redact(names)
	}
	return r, err
}

// Compare returns what changed from one report to a newer one. Both get the same
// stand-ins from names.
func Compare(olderPath, newerPath string, names *redact.Redactor) (*report.Comparison, error) {
	older, err := Open(olderPath, names)
	if err != nil {
		return nil, err
	}
	newer, err := Open(newerPath, names)
	if err != nil {
		return nil, err
	}
	c, err := compare(older, newer)
	if err != nil {
		return nil, fmt.Errorf("cannot compare %q with %q: %w", olderPath, newerPath, err)
	}
	return c, nil
}

func compare(older, newer Document) (*report.Comparison, error) {
	switch older := older.(type) {
	case *report.Report:
		if newer, ok := newer.(*report.Report); ok {
			return report.Compare(older, newer), nil
		}
	case *bench.Report:
		if newer, ok := newer.(*bench.Report); ok {
			return bench.Compare(older, newer)
		}
	}
	return nil, errors.New("one is of a check, and the other of a bench")
}

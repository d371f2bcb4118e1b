package report

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"
)

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Time     string      `xml:"time,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string     `xml:"name,attr"`
	Class   string     `xml:"classname,attr"`
	Time    string     `xml:"time,attr"`
	Failure *junitNote `xml:"failure"`
	Skipped *junitNote `xml:"skipped"`
}

type junitNote struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// WriteJUnit writes a test case for each stage, and one for the verdict, which
// holds the findings.
func (r *Report) WriteJUnit(w io.Writer) error {
	var text strings.Builder
	if err := r.WriteText(&text); err != nil {
		return err
	}
	suite := junitSuite{Name: "allsum check", Time: fmt.Sprintf("%.3f", r.Seconds)}
	add := func(s Stage, body string) {
		c := junitCase{Name: s.Name, Class: "allsum.check", Time: fmt.Sprintf("%.3f", s.Seconds)}
		switch note := (&junitNote{s.Detail, body}); s.Status {
		case Failed:
			c.Failure, suite.Failures = note, suite.Failures+1
		case Skipped:
			c.Skipped, suite.Skipped = note, suite.Skipped+1
		}
		suite.Cases, suite.Tests = append(suite.Cases, c), suite.Tests+1
	}
	for _, s := range r.Stages {
		add(s, "")
	}
	add(Stage{Name: "verdict", Status: r.Status, Detail: r.Summary}, text.String())
	data, err := xml.MarshalIndent(suite, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, data)
	}
	return err
}

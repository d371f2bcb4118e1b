package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
)

// printInstructions writes a table of the instructions that rank 0 spends on a call of 8 bytes.
// Callgrind slows that rank so much that it hardly ever waits for the other. So this is the cost
// of the bookkeeping, which does not depend on the machine's state.
func (t *tools) printInstructions(cases []benchCase) error {
	t.wrapper = []string{"bench/peers/others/callgrind", t.built("counts")}
	fmt.Println("| Instructions in a call of 8 B | allsum | Open MPI | MPICH |\n|---|--:|--:|--:|")
	for _, c := range cases {
		if c.ranks != 2 || c.tcp || c.gloo || c.fresh {
			continue
		}
		row := "| " + c.title
		for _, who := range t.contenders(c)[:3] {
			const few, many = 4_000, 104_000
			start, err := t.countInstructions(c, who, few)
			if err != nil {
				return err
			}
			total, err := t.countInstructions(c, who, many)
			if err != nil {
				return err
			}
			row += fmt.Sprint(" | ", (total-start)/(2*(many-few))) // with the calls that warm up
		}
		fmt.Println(row, "|")
	}
	return nil
}

var callgrindTotal = regexp.MustCompile(`(?m)^totals: (\d+)`)

// countInstructions returns those of a whole process that runs one batch.
func (t *tools) countInstructions(c benchCase, who contender, calls int) (int, error) {
	j, err := t.start(c, who)
	if err != nil {
		return 0, err
	}
	_, err = j.batch(8, calls)
	if err := errors.Join(err, j.verify(8), j.close()); err != nil {
		return 0, err
	}
	counts, err := os.ReadFile(t.built("counts"))
	if err != nil {
		return 0, err
	}
	total := callgrindTotal.FindSubmatch(counts)
	if total == nil {
		return 0, fmt.Errorf("callgrind has left no total for %s", who.name)
	}
	return strconv.Atoi(string(total[1]))
}

package schedule

import "slices"

// A grid arranges byHost in rows, for Bruck's algorithm. Each row is a host, or a
// single rank if the hosts differ in size. The distance from one rank to another is
// so many rows down and so many columns right, both wrapping around: rows*width + columns.
type grid struct {
	width, height int
	rounds        []round
}

// A round moves each block by one digit of its distance, along a column or along a row.
type round struct {
	unit    int     // the distance for which the digit is 1
	byDigit [][]int // the distances that have each digit
}

func newGrid(hosts, perHost, ranks int) grid {
	g := grid{width: perHost, height: hosts}
	if hosts*perHost != ranks {
		g = grid{width: 1, height: ranks}
	}
	g.addRounds(1, g.width)
	g.addRounds(g.width, g.height)
	slices.Reverse(g.rounds) // with the highest digit first, most blocks are copied in long runs
	return g
}

// addRounds adds the rounds for one dimension, which has size places that are step apart.
func (g *grid) addRounds(step, size int) {
	for weight := 1; weight < size; weight *= radix {
		r := round{unit: step * weight, byDigit: make([][]int, min(radix, (size+weight-1)/weight))}
		for distance := range g.width * g.height {
			digit := distance / step % size / weight % radix
			r.byDigit[digit] = append(r.byDigit[digit], distance)
		}
		g.rounds = append(g.rounds, r)
	}
}

// neighbors returns the ranks that are a distance after and before this one.
func (b *builder) neighbors(distance int) (next, previous int) {
	g, place := &b.grid, b.place(b.rank)
	row, column := place/g.width, place%g.width
	rows, columns := distance/g.width, distance%g.width
	next = b.byHost[after(row, rows, g.height)*g.width+after(column, columns, g.width)]
	previous = b.byHost[before(row, rows, g.height)*g.width+before(column, columns, g.width)]
	return next, previous
}

// allToAllBruck is Bruck's algorithm with radix k, between the hosts and then within them. It
// takes one step to pack, and about h rounds. In each, a rank sends k-1 messages and n(k-1)/k bytes.
//
// A rank always holds one block for each distance between a block's source and its destination.
func (b *builder) allToAllBruck() {
	dst, src := b.divide(Dst, nil), b.divide(Src, nil)
	blocks := b.vecsByRank() // by distance
	for distance := range blocks {
		to, _ := b.neighbors(distance)
		blocks[distance] = b.slice(src.of(to))
	}
	n := blocks[0].n
	out, in := b.tmp(n*len(blocks), src.typ), b.tmp(n*len(blocks), src.typ)

	for i, r := range b.grid.rounds {
		if i > 0 {
			b.Ops = append(b.Ops, Op{Code: WaitSends}) // out is used again
		}
		end := 0
		for _, distances := range r.byDigit {
			for _, distance := range distances {
				b.copy(out.cut(end, end+n), blocks[distance])
				blocks[distance] = in.cut(end, end+n)
				end += n
			}
		}
		b.step(1 + i)
		b.exchange(r, in, out, n)
	}

	for distance, block := range blocks {
		_, from := b.neighbors(distance)
		b.copy(b.slice(dst.of(from)), block)
	}
}

// exchange sends the blocks in out, which have n elements and are sorted by digit, and receives others into in.
func (b *builder) exchange(r round, in, out vec, n int) {
	start := 0
	for digit, distances := range r.byDigit {
		end := start + n*len(distances)
		if digit == 0 {
			b.copy(in.cut(start, end), out.cut(start, end))
		} else {
			to, from := b.neighbors(digit * r.unit)
			b.send(to, out.cut(start, end))
			b.recv(from, in.cut(start, end))
		}
		start = end
	}
}

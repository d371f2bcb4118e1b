package logs

import (
	"slices"
	"strings"
)

// markers has a piece of each line that can begin something of interest. Each has at least 4 bytes.
var markers []string

// markerEnds is true at the hash of each marker's last 4 bytes.
var markerEnds [1 << 16]bool

func init() {
	markers = append([]string{foldedByRay, glooError}, errorMarkers...)
	for _, r := range rules {
		markers = append(markers, r.marker)
	}
	for _, marker := range markers {
		var window uint32
		for i := range len(marker) {
			window = window<<8 | uint32(marker[i])
		}
		markerEnds[hash(window)] = true
	}
}

func hash(window uint32) uint16 { return uint16(window * 2654435761 >> 16) }

// hasMarker looks for all markers in one pass. Its speed is the speed of reading a large log.
func hasMarker(text string) bool {
	var window uint32
	for i := range len(text) {
		window = window<<8 | uint32(text[i])
		if markerEnds[hash(window)] && endsInMarker(text[:i+1]) {
			return true
		}
	}
	return false
}

func endsInMarker(text string) bool {
	return slices.ContainsFunc(markers, func(marker string) bool { return strings.HasSuffix(text, marker) })
}

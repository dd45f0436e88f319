package pluginwire

import (
	"cmp"
	"iter"
	"math"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// field is one field of an encoded message. It has bytes or a scalar.
type field struct {
	number protowire.Number
	packed bool // whether it has bytes
	scalar uint64
	bytes  []byte
}

func (f field) flag() bool { return f.scalar != 0 }

// decoder reads fields, and keeps the latest fault for its caller to look at once
// the message is over.
type decoder struct{ err error }

func (d *decoder) fields(data []byte) iter.Seq[field] {
	return func(yield func(field) bool) {
		for len(data) > 0 {
			var f field
			size := f.read(data)
			if size < 0 {
				d.err = errEncoding
				return
			}
			if data = data[size:]; !yield(f) {
				return
			}
		}
	}
}

// read returns the size of the first field in data, or less than 0 if it is broken.
func (f *field) read(data []byte) int {
	number, kind, tag := protowire.ConsumeTag(data)
	if tag < 0 {
		return tag
	}
	var size int
	switch f.number, data = number, data[tag:]; kind {
	case protowire.VarintType:
		f.scalar, size = protowire.ConsumeVarint(data)
	case protowire.Fixed64Type:
		f.scalar, size = protowire.ConsumeFixed64(data)
	case protowire.BytesType:
		f.packed = true
		f.bytes, size = protowire.ConsumeBytes(data)
	default:
		size = protowire.ConsumeFieldValue(number, kind, data)
	}
	if size < 0 {
		return size
	}
	return tag + size
}

func (d *decoder) count(f field) int { return ranged(d, int(int32(f.scalar)), 0, maxCount) }

func (d *decoder) span(f field) time.Duration { return ranged(d, time.Duration(f.scalar), 0, MaxTime) }

func (d *decoder) offset(f field) time.Duration {
	return ranged(d, time.Duration(f.scalar), -MaxTime, MaxTime)
}

func (d *decoder) amount(f field) float64 {
	return ranged(d, math.Float64frombits(f.scalar), 0, math.MaxFloat64)
}

// counts appends a repeated field, packed or not. It stops once there are too many.
func (d *decoder) counts(f field, to []int, limit int) []int {
	if !f.packed && len(to) <= limit {
		return append(to, d.count(f))
	}
	for data := f.bytes; len(data) > 0 && len(to) <= limit; {
		value, size := protowire.ConsumeVarint(data)
		if size < 0 {
			d.err = errEncoding
			break
		}
		to, data = append(to, d.count(field{scalar: value})), data[size:]
	}
	return to
}

func (d *decoder) text(f field) string {
	if !utf8.Valid(f.bytes) {
		d.err = errEncoding
	}
	return string(f.bytes)
}

func ranged[T cmp.Ordered](d *decoder, v, low, high T) T {
	if !within(v, low, high) {
		d.err = errRange
	}
	return v
}

// within is false for NaN.
func within[T cmp.Ordered](v, low, high T) bool { return v >= low && v <= high }

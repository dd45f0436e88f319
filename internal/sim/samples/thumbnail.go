package samples

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	_ "image/png" // Registers the format.
	"io"
	"math"
	"net/http"
	"strconv"
	"sync"
	"time"

	"golang.org/x/image/draw"

	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

const (
	thumbnailSide = 128
	maxUpload     = 32 << 20
	// maxPixels bounds memory, since a tiny file can claim a vast picture.
	maxPixels = 25_000_000
)

var errTooManyPixels = fmt.Errorf("the limit is %d pixels", maxPixels)

func thumbnail(w http.ResponseWriter, r *http.Request) {
	began := time.Now()
	atLeast, err := requestedTime(r, "ms")
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxUpload))
	if err == nil {
		if len(data) == 0 {
			data = sampleJPEG()
		}
		data, err = shrink(data)
	}
	if err != nil {
		status := http.StatusBadRequest
		if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong || errors.Is(err, errTooManyPixels) {
			status = http.StatusRequestEntityTooLarge
		}
		http.Error(w, fmt.Sprintf("post a PNG or JPEG of up to %d MiB: %v", maxUpload>>20, err), status)
		return
	}
	if left := atLeast - time.Since(began); left <= 0 || backoff.Sleep(r.Context(), left) {
		w.Header().Set("Content-Type", "image/jpeg")
		w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		_, _ = w.Write(data) // Nobody is left to tell if the client has gone.
	}
}

// shrink fits a picture into a square of thumbnailSide, never enlarging it.
func shrink(data []byte) ([]byte, error) {
	size, _, err := image.DecodeConfig(bytes.NewReader(data))
	switch {
	case err != nil:
		return nil, err
	case size.Width <= 0 || size.Height <= 0:
		return nil, errors.New("the picture is empty")
	case int64(size.Width)*int64(size.Height) > maxPixels:
		return nil, fmt.Errorf("the picture is %d by %d: %w", size.Width, size.Height, errTooManyPixels)
	}
	src, _, err := image.Decode(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	scale := min(1, thumbnailSide/float64(max(size.Width, size.Height)))
	scaled := func(side int) int { return max(1, int(math.Round(float64(side)*scale))) }
	dst := image.NewRGBA(image.Rect(0, 0, scaled(size.Width), scaled(size.Height)))
	draw.Draw(dst, dst.Bounds(), image.White, image.Point{}, draw.Src) // JPEG has no transparency.
	draw.ApproxBiLinear.Scale(dst, dst.Bounds(), src, src.Bounds(), draw.Over, nil)
	var out bytes.Buffer
	err = jpeg.Encode(&out, dst, nil)
	return out.Bytes(), err
}

// sampleJPEG paints a low sun over rippled water.
var sampleJPEG = sync.OnceValue(func() []byte {
	const width, height, horizon = 320, 240, 140
	picture := image.NewRGBA(image.Rect(0, 0, width, height))
	for y := range height {
		for x := range width {
			skyX, skyY, light := float64(x), float64(y), 1.0
			if depth := skyY - horizon; depth > 0 {
				skyX, skyY, light = skyX+math.Sin(depth/1.5)*depth/6, horizon-depth, 0.7
			}
			low := skyY / horizon
			r, g, b := 70+185*low, 110+70*low, 190-70*low
			if math.Hypot(skyX-210, skyY-100) < 24 {
				r, g, b = 255, 240, 190
			}
			picture.SetRGBA(x, y, color.RGBA{R: uint8(r * light), G: uint8(g * light), B: uint8(b * light), A: 255})
		}
	}
	var out bytes.Buffer
	_ = jpeg.Encode(&out, picture, nil) // A picture this size always encodes into memory.
	return out.Bytes()
})

# Every request about arrays or pictures, as short Python with CuPy. CuPy has no tables.
"Smooth the prices with an exponential moving average, alpha 0.5, into out.csv": |
  import cupy as cp
  from cupyx.scipy.signal import lfilter
  x = cp.loadtxt("prices.csv")
  cp.savetxt("out.csv", lfilter(cp.array([0.5]), cp.array([1, -0.5]), x - x[0]) + x[0])
"Exponential average with a span of 20": |
  import sys
  import cupy as cp
  from cupyx.scipy.signal import lfilter
  x = cp.loadtxt("prices.csv")
  a = 2 / 21
  cp.savetxt(sys.stdout, lfilter(cp.array([a]), cp.array([1, a - 1]), x - x[0]) + x[0])
"The moving average over a window of 5": |
  import sys
  import cupy as cp
  x = cp.loadtxt("prices.csv")
  cp.savetxt(sys.stdout, cp.pad(cp.convolve(x, cp.ones(5) / 5, "valid"), (4, 0), constant_values=cp.nan))
"The change from each price to the next": |
  import sys
  import cupy as cp
  x = cp.loadtxt("prices.csv")
  cp.savetxt(sys.stdout, cp.diff(x, prepend=cp.nan))
"Compute the returns as fractions and save them as returns.csv": |
  import cupy as cp
  x = cp.loadtxt("prices.csv")
  cp.savetxt("returns.csv", cp.pad(x[1:] / x[:-1] - 1, (1, 0), constant_values=cp.nan))
"The drawdown from the peak so far": |
  import sys
  import cupy as cp
  from cupyx.scipy.ndimage import maximum_filter1d
  x = cp.loadtxt("prices.csv")
  peak = maximum_filter1d(x, len(x), mode="nearest", origin=(len(x) - 1) // 2)
  cp.savetxt(sys.stdout, x / peak - 1)
"Take log returns, then their rolling standard deviation over 10 rows": |
  import sys
  import cupy as cp
  from cupy.lib.stride_tricks import sliding_window_view
  x = cp.loadtxt("prices.csv")
  s = sliding_window_view(cp.diff(cp.log(x)), 10).std(axis=1, ddof=1)
  cp.savetxt(sys.stdout, cp.pad(s, (10, 0), constant_values=cp.nan))
"Mark the crossovers of a fast average of 5 and a slow one of 15": |
  import sys
  import cupy as cp
  from cupyx.scipy.signal import lfilter
  x = cp.loadtxt("prices.csv")
  def ema(span):
      a = 2 / (span + 1)
      return lfilter(cp.array([a]), cp.array([1, a - 1]), x - x[0]) + x[0]
  side = cp.sign(ema(5) - ema(15))
  cp.savetxt(sys.stdout, cp.pad(side[1:] * (side[1:] * side[:-1] < 0), (1, 0)))
"The MACD line with the usual settings": |
  import sys
  import cupy as cp
  from cupyx.scipy.signal import lfilter
  x = cp.loadtxt("prices.csv")
  def ema(span):
      a = 2 / (span + 1)
      return lfilter(cp.array([a]), cp.array([1, a - 1]), x - x[0]) + x[0]
  cp.savetxt(sys.stdout, ema(12) - ema(26))
"The rolling mean of 3 rows minus the rolling mean of 10 rows": |
  import sys
  import cupy as cp
  x = cp.loadtxt("prices.csv")
  fast, slow = (cp.convolve(x, cp.ones(n) / n, "valid") for n in (3, 10))
  cp.savetxt(sys.stdout, cp.pad(fast[7:] - slow, (9, 0), constant_values=cp.nan))
"What is the average price?": |
  import cupy as cp
  print(cp.loadtxt("prices.csv").mean())
"The running total of the signal": |
  import sys
  import cupy as cp
  cp.savetxt(sys.stdout, cp.loadtxt("signal.csv").cumsum())
"Take absolute values and add them up": |
  import cupy as cp
  print(abs(cp.loadtxt("signal.csv")).sum())
"Multiply every value by 10 and write scaled.csv": |
  import cupy as cp
  cp.savetxt("scaled.csv", cp.loadtxt("signal.csv") * 10)
"Clamp the values between -1 and 1": |
  import sys
  import cupy as cp
  cp.savetxt(sys.stdout, cp.loadtxt("signal.csv").clip(-1, 1))
"Subtract the mean from every value": |
  import sys
  import cupy as cp
  x = cp.loadtxt("signal.csv")
  cp.savetxt(sys.stdout, x - x.mean())
"The standard deviation of the signal": |
  import cupy as cp
  print(cp.loadtxt("signal.csv").std(ddof=1))
"The correlation between prices and signal": |
  import cupy as cp
  print(cp.corrcoef(cp.loadtxt("prices.csv"), cp.loadtxt("signal.csv"))[0, 1])
"Add the two series together, element by element": |
  import sys
  import cupy as cp
  cp.savetxt(sys.stdout, cp.loadtxt("prices.csv") + cp.loadtxt("signal.csv"))
"Delay the signal by 2 rows": |
  import sys
  import cupy as cp
  x = cp.loadtxt("signal.csv")
  cp.savetxt(sys.stdout, cp.pad(x[:-2], (2, 0), constant_values=cp.nan))
"Convert it to grayscale and save it as grey.png": |
  import cupy as cp
  from PIL import Image
  p = cp.asarray(Image.open("scene.png"))
  Image.fromarray(cp.asnumpy((p @ cp.array([0.299, 0.587, 0.114])).round().astype("uint8"))).save("grey.png")
"Resize the picture to 48 by 40 and write thumb.png": |
  import cupy as cp
  from cupyx.scipy.ndimage import zoom
  from PIL import Image
  p = cp.asarray(Image.open("scene.png"))
  Image.fromarray(cp.asnumpy(zoom(p, (40 / p.shape[0], 48 / p.shape[1], 1), mode="reflect", grid_mode=True))).save("thumb.png")
"Blur it with radius 3 into soft.png": |
  import cupy as cp
  from cupyx.scipy.ndimage import gaussian_filter
  from PIL import Image
  p = cp.asarray(Image.open("scene.png"))
  Image.fromarray(cp.asnumpy(gaussian_filter(p, (3, 3, 0), mode="nearest"))).save("soft.png")
"Crop a 30 wide, 20 high rectangle at x 10, y 5 to part.png": |
  import cupy as cp
  from PIL import Image
  p = cp.asarray(Image.open("scene.png"))
  Image.fromarray(cp.asnumpy(p[5:25, 10:40])).save("part.png")
"Make a negative of the picture and save it as negative.png": |
  import cupy as cp
  from PIL import Image
  p = cp.asarray(Image.open("scene.png"))
  Image.fromarray(cp.asnumpy(255 - p)).save("negative.png")
"Put the stamp on the scene at x 20, y 30, and write marked.png": |
  import cupy as cp
  from PIL import Image
  p, q = (cp.array(Image.open(name)) for name in ("scene.png", "stamp.png"))
  p[30 : 30 + q.shape[0], 20 : 20 + q.shape[1]] = q
  Image.fromarray(cp.asnumpy(p)).save("marked.png")

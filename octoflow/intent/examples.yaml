# What `prompt` shows a model. tests/test_prompt.py runs each, and compares its output with an independent answer.
inputs:
  staff: {path: staff.csv, type: {name: text, team: text, pay: float, age: int}}
  teams: {path: teams.csv, type: {team: text, floor: int}}
  meters: {path: meters.csv, type: {taken: date, meter: text, power: float}}
  levels: {path: levels.csv, type: float}
  photo: {path: photo.jpg, type: image}
  logo: {path: logo.png, type: image}
examples:
  - domain: tables
    request: Show the people in the Sales team who are older than 40
    inputs: [staff]
    steps:
      - {op: filter, args: ["team == 'Sales' && age > 40"]}
  - domain: tables
    request: The mean pay and the number of people for each team, saved as summary.csv
    inputs: [staff]
    steps:
      - {op: group_by, args: [team]}
      - {op: agg, args: [average = mean(pay), n = count()]}
    output: summary.csv
  - domain: tables
    request: Add a column monthly that is pay divided by 12
    inputs: [staff]
    steps:
      - {op: derive, args: [monthly = pay / 12]}
  - domain: tables
    request: The 2 people with the highest pay, with only name and pay
    inputs: [staff]
    steps:
      - {op: sort, args: [desc(pay)]}
      - {op: head, args: {count: 2}}
      - {op: select, args: [name, pay]}
  - domain: tables
    request: Join staff with teams on team, then give the total pay on each floor
    inputs: [staff, teams]
    steps:
      - {op: join, from: [staff, teams], args: [team]}
      - {op: group_by, args: [floor]}
      - {op: agg, args: [total = sum(pay)]}
  - domain: series
    request: For each meter, add a column trend with the mean power of the last 4 rows
    inputs: [meters]
    steps:
      - {op: group_by, args: [meter]}
      - {op: derive, args: ["trend = rolling_mean(power, 4)"]}
  - domain: series
    request: Smooth the levels with an exponential average of span 9 and write smooth.csv
    inputs: [levels]
    steps:
      - {op: ema, args: {span: 9}}
    output: smooth.csv
  - domain: arrays
    request: Multiply the levels by 3, then give the largest
    inputs: [levels]
    steps:
      - {op: multiply, args: {y: 3}}
      - {op: max}
  - domain: series
    request: The highest of the last 6 levels less the lowest of them
    inputs: [levels]
    steps:
      - {name: part1, op: rolling_max, from: [levels], args: {window: 6}}
      - {name: part2, op: rolling_min, from: [levels], args: {window: 6}}
      - {op: subtract, from: [part1, part2]}
  - domain: images
    request: Make the photo 20 pixels wide and grey, and save it as small.png
    inputs: [photo]
    steps:
      - {op: resize, args: {width: 20}}
      - {op: grayscale}
    output: small.png
  - domain: images
    request: Blur the photo by 1.5, put the logo on it at 4, 6, and write poster.png
    inputs: [photo, logo]
    steps:
      - {name: part1, op: blur, args: {radius: 1.5}}
      - {op: composite, from: [part1, logo], args: {x: 4, y: 6}}
    output: poster.png
